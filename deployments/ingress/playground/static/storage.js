// What the browser keeps: the user's drafts, and what each tab last showed. The key is never kept.
// Servers under different route prefixes share an origin, so the path is part of each name.

const DRAFTS = `strictserve drafts ${location.pathname}`;
const VIEW = `strictserve view ${location.pathname}`;

let draftsInMemory = null; // set while the browser refuses to store them

export const canStoreDrafts = () => !draftsInMemory;

/** Maps each draft's name to its form values. It is read anew, as another tab may have written. */
export function loadDrafts() {
  return draftsInMemory ?? read("localStorage", DRAFTS) ?? {};
}

export function saveDrafts(drafts) {
  draftsInMemory = write("localStorage", DRAFTS, drafts) ? null : drafts;
}

/** A tab gets its own view back after a reload or Back. A new tab gets the latest of any tab. */
export function loadView() {
  return read("sessionStorage", VIEW) ?? read("localStorage", VIEW) ?? {};
}

/** Replaces these members of the view, and keeps the others. */
export function saveView(members) {
  const view = { ...loadView(), ...members };
  write("sessionStorage", VIEW, view);
  write("localStorage", VIEW, view);
}

// Where storage is blocked, even reading `window.localStorage` throws, so it is passed by name.
function read(storage, name) {
  try {
    return JSON.parse(window[storage].getItem(name));
  } catch {
    return null;
  }
}

function write(storage, name, value) {
  try {
    window[storage].setItem(name, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
