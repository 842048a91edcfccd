// Asks for the token over whatever page is open, which is still there afterwards.
import { request } from "../common/api.js";
import { card, el, fill, problem } from "../common/dom.js";

let pending = null;

function form(onsigned) {
  const status = el("div");
  const token = el("input", {
    type: "password",
    "aria-label": "Token",
    autocomplete: "current-password",
    required: true,
    oninput: () => fill(status),
  });
  const onsubmit = (event) => {
    event.preventDefault();
    request("/internal/session", { method: "POST", body: token.value.trim(), signingIn: true }).then(
      onsigned,
      (error) => fill(status, problem(error.message)),
    );
  };
  const fields = el("form.row", { onsubmit }, token, el("button.primary", "Sign in"));
  return el("main.sign-in", card("Sign in", "Enter the token that the server was started with.", fields, status));
}

/** However many requests are refused, there is one form. */
export function signIn() {
  pending ??= new Promise((resolve) => {
    const node = form(() => {
      if (node.isConnected) pending = null;
      node.remove();
      resolve();
    });
    document.querySelector("main").before(node);
    node.querySelector("input").focus();
  });
  return pending;
}
