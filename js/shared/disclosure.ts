import { button } from "./controls";
import { onKeys, show } from "./dom";

/** A button that opens and closes a form. Opening moves the focus in, and closing brings it back. */
export function disclosure(label: string, help: string, form: HTMLElement, kind = "") {
  let openedBy: HTMLElement | undefined;
  const reveal = (shown: boolean) => {
    if (!shown && form.matches(":focus-within")) (openedBy?.offsetParent ? openedBy : opener).focus();
    show(form, shown);
    opener.setAttribute("aria-expanded", String(shown));
    if (shown)
      [...form.querySelectorAll<HTMLElement>("input, select, textarea")].find((each) => each.offsetParent)?.focus();
  };
  const toggle = (by?: HTMLElement) => {
    openedBy = by;
    reveal(Boolean(form.hidden));
  };
  const opener = button(label, help, () => toggle(), kind);
  const close = () => reveal(false);
  onKeys(form, { Escape: close });
  close();
  return { opener, close, toggle };
}
