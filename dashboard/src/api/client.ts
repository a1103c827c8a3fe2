import createClient from "openapi-fetch";
import type { components, paths } from "./schema";
import { storedToken } from "./token";

export type Schemas = components["schemas"];

/** The server refuses a write without this header, which another site's page cannot send. */
export const api = createClient<paths>({ headers: { "X-Requested-With": "mpiflow" }, redirect: "manual" });

api.use({
  onRequest({ request }) {
    const token = storedToken();
    if (token) request.headers.set("Authorization", `Bearer ${token}`);
  },
});

/** `status` is 0 if no reply came. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
    readonly problems: Schemas["FieldProblem"][] = [],
  ) {
    super(message);
  }
}

/** The same request may succeed later. */
export const isTransient = (error: unknown) => error instanceof ApiError && (error.status === 0 || error.status >= 500);

export const hasStatus = (error: unknown, status: number) => error instanceof ApiError && error.status === status;

/** Gives a request's data, or throws an ApiError: `unwrap(api.GET(...))`. */
export async function unwrap<T>(request: Promise<{ data?: T; error?: unknown; response: Response }>): Promise<T> {
  const { data, error, response } = await request.catch(() => {
    throw new ApiError(0, "disconnected", "The dashboard's server does not answer.");
  });
  if (response.ok) return data as T;
  const known = (error as Partial<Schemas["ErrorReply"]> | undefined)?.error;
  if (known?.message) throw new ApiError(response.status, known.code, known.message, known.problems);
  // The reply is a proxy's. An OAuth proxy answers an expired session with its sign-in page, or a redirect to it.
  if (response.type === "opaqueredirect" || response.status === 401 || response.status === 403) {
    throw new ApiError(401, "unauthenticated", "Your session has ended. Reload the page to sign in again.");
  }
  throw new ApiError(response.status, "unavailable", `The dashboard's server answered with status ${response.status}.`);
}

/** For a request's `signal`: a connection that hangs counts as lost. */
export const withTimeout = (signal: AbortSignal, seconds = 20) =>
  AbortSignal.any([signal, AbortSignal.timeout(seconds * 1000)]);
