/** `mpiflow ui` gives its token in the address. Unlike a cookie, this origin's storage is closed to other ports. */

const PLACE = "mpiflow.token";

const given = /^#token=([\w-]+)$/.exec(location.hash)?.[1];
if (given && ["127.0.0.1", "localhost", "[::1]"].includes(location.hostname)) {
  localStorage.setItem(PLACE, given);
  history.replaceState(null, "", location.pathname + location.search);
}

/** Read for each request, so that signing in again in one tab revives the others. Behind a proxy there is none. */
export const storedToken = () => localStorage.getItem(PLACE);
