// Keeps an unfinished job's page current, and reloads it when the job ends or the session does.
const stale = document.getElementById("stale");
let heard = new Date();

async function load() {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(8000) });
  if (reply.status >= 500 || reply.status === 429) throw new Error(reply.statusText);
  return new DOMParser().parseFromString(await reply.text(), "text/html");
}

async function refresh() {
  const page = await load().catch(() => null);
  if (page) {
    if (!page.getElementById("live")) return location.reload();
    for (const id of ["live", "cost"]) document.getElementById(id).replaceWith(page.getElementById(id));
    document.title = page.title;
    heard = new Date();
  } else if (stale.hidden) {
    stale.querySelector("time").textContent = heard.toLocaleTimeString();
    document.title = `Stale: ${document.title}`;
  }
  stale.hidden = Boolean(page);
  setTimeout(refresh, document.hidden ? 10000 : 1000);
}
setTimeout(refresh, 1000);
