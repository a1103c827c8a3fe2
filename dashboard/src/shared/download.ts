import { api, unwrap } from "../api/client";

const save = (href: string, download: string) => Object.assign(document.createElement("a"), { href, download }).click();

export function downloadText(name: string, text: string, type = "text/plain") {
  const href = URL.createObjectURL(new Blob([text], { type }));
  save(href, name);
  URL.revokeObjectURL(href);
}

/** The browser itself fetches it, since it may be of any size. It cannot send the token, so it gets a link. */
export async function downloadFromApi(url: string) {
  save((await unwrap(api.POST("/api/v1/links", { body: { url } }))).url, "");
}
