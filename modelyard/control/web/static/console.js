// Keeps the parts marked data-live up to date. Every page works without this.
const toEnd = (root) => root.querySelectorAll(".log").forEach((log) => (log.scrollTop = log.scrollHeight));
const shown = new Map();

async function refresh() {
  const response = await fetch(location.href);
  if (response.redirected) return location.assign(response.url);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const html = fresh.getElementById(part.id)?.innerHTML;
    const isSelected = part.contains(getSelection().anchorNode) && `${getSelection()}`;
    if (html === undefined || html === shown.get(part.id) || isSelected) continue;
    const stops = () => [...part.querySelectorAll("a, button, [tabindex]")];
    const nameOf = (stop) => stop.id || stop.href || stop.ariaLabel || stop.className;
    const focused = stops().includes(document.activeElement) && nameOf(document.activeElement);
    shown.set(part.id, (part.innerHTML = html));
    stops().find((stop) => nameOf(stop) === focused)?.focus({ preventScroll: true });
    toEnd(part);
  }
}

async function keepFresh() {
  if (!document.hidden) await refresh().catch(() => {}); // the server may be updating itself
  setTimeout(keepFresh, 2000);
}

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
document.querySelectorAll("[data-live]").forEach((part) => shown.set(part.id, part.innerHTML));
toEnd(document);
if (shown.size > 1) setTimeout(keepFresh, 2000);
