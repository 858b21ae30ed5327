// Reads and writes the form's values: the schema, the prompt and the settings, by control name.

import { byId } from "./dom.js";

const form = byId("request");
const controls = Array.from(form.querySelectorAll("[name]"));
const valueProperty = (control) => (control.type === "checkbox" ? "checked" : "value");

export function readValues() {
  return Object.fromEntries(controls.map((control) => [control.name, control[valueProperty(control)]]));
}

/** A control that `values` does not name gets its default, from the HTML. */
export function writeValues(values) {
  form.reset();
  for (const control of controls) {
    if (control.name in values) control[valueProperty(control)] = values[control.name];
  }
  for (const editor of form.querySelectorAll(".editor")) editor.scrollTop = 0;
}
