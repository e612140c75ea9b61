/** Finding and making elements. Strings only ever become text nodes, so nothing that anyone wrote is read as HTML. */

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 * @returns {T}
 */
export function find(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`the page lacks #${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} id
 * @param {string} text
 * @returns {void}
 */
export function write(id, text) {
  find(id, HTMLElement).textContent = text;
}

/**
 * Has a screen reader say something.
 * @param {string} text
 * @returns {void}
 */
export function announce(text) {
  find("announcer", HTMLElement).replaceChildren(make("span", {}, text));
}

/**
 * Keeps a double click from undoing itself on a button that turns into its opposite.
 * @param {HTMLButtonElement} button
 * @returns {void}
 */
export function ignoreSecondClick(button) {
  button.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
}
