// All text reaches the page through text nodes. The Content-Security-Policy forbids any other way.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** `tone` is "good", "warn", "bad" or "". */
export function setStatus(status, tone, text) {
  status.className = `status ${tone}`;
  status.textContent = text;
}

export function copiesOnClick(button, text) {
  const label = button.textContent;
  button.addEventListener("click", async () => {
    button.textContent = (await copy(text())) ? "Copied" : "Could not copy";
    button.focus();
    setTimeout(() => (button.textContent = label), 1500);
  });
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => true, () => false);
  // Browsers withhold that API from plain HTTP on another machine, which is how GPUs are often met.
  const field = element("textarea", "", text);
  document.body.append(field);
  field.select();
  const isCopied = document.execCommand("copy");
  field.remove();
  return isCopied;
}
