import { useParams } from "react-router";

/** Stands for every namespace in an address. No namespace can have this name. */
export const ALL_NAMESPACES = "_all";

const part = encodeURIComponent;

export const paths = {
  runs: (namespace: string) => `/ns/${part(namespace)}/runs`,
  run: (namespace: string, run: string, tab?: string) =>
    `/ns/${part(namespace)}/runs/${part(run)}${tab ? `/${tab}` : ""}`,
  create: (namespace: string, from?: string) => `/ns/${part(namespace)}/create${from ? `?from=${part(from)}` : ""}`,
  usage: (namespace: string) => `/ns/${part(namespace)}/usage`,
  /** Each run is `RUN`, or `NAMESPACE/RUN` if it is in another namespace. */
  compare: (namespace: string, runs: string[]) => `/ns/${part(namespace)}/compare?runs=${runs.map(part).join(",")}`,
};

export const useNamespace = () => useParams().ns ?? "";
