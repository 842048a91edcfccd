// What surrounds every page: the top bar, and the light and dark themes.
import { button, el, fill } from "./dom.js";

const THEME_KEY = "syncscope-theme";
const systemDark = matchMedia("(prefers-color-scheme: dark)");

export function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  for (const canvas of document.querySelectorAll(".timeline")) canvas.dispatchEvent(new Event("restyle"));
}

/** Storage is refused in sandboxed frames, such as a notebook's. */
function storage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function followSystem() {
  setTheme(storage((items) => items.getItem(THEME_KEY)) ?? (systemDark.matches ? "dark" : "light"));
}

function switchTheme() {
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  storage((items) => items.setItem(THEME_KEY, theme));
  setTheme(theme);
}

/** Lays out the page, and returns its parts. `home` is where the name links to, if anywhere. */
export function mountFrame(home) {
  followSystem();
  systemDark.addEventListener("change", followSystem);
  const [title, actions, main] = [el("span.subject"), el("nav.actions"), el("main")];
  const theme = button(el("i.contrast"), switchTheme, { "aria-label": "Switch theme", title: "Light or dark" });
  const brand = el(home ? "a.brand" : "span.brand", { href: home }, el("i.logo"), "syncscope");
  fill(document.body, el("header.top", el(".row", brand, title, actions, theme)), main);
  const name = (text) => {
    fill(title, text);
    document.title = `${text} · syncscope`;
  };
  return { main, actions, name };
}
