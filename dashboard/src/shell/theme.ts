export const THEMES = ["System", "Light", "Dark"] as const;
export type Theme = (typeof THEMES)[number];

const KEY = "mpiflow.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export const storedTheme = (): Theme => THEMES.find((theme) => theme === localStorage.getItem(KEY)) ?? "System";

function apply() {
  const theme = storedTheme();
  const dark = theme === "System" ? systemIsDark.matches : theme === "Dark";
  document.documentElement.classList.toggle("pf-v6-theme-dark", dark);
  document.documentElement.style.colorScheme = dark ? "dark" : "light";
}

export function setTheme(theme: Theme) {
  localStorage.setItem(KEY, theme);
  apply();
}

export function followTheme() {
  apply();
  systemIsDark.addEventListener("change", apply);
}
