// Asks the gateway, again and again.

const sleep = (ms) => new Promise((done) => setTimeout(done, ms));
let contact = new AbortController();

// Built from the origin, since an address with a password in it can't be fetched.
export const address = (path, query = {}) =>
  new URL(`api/${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);

export async function get(path, query, signal) {
  const response = await fetch(address(path, query), { signal: AbortSignal.any([contact.signal, signal].filter(Boolean)) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Requests that hang would use up the few connections that a browser allows.
export function giveUpRequests() {
  contact.abort();
  contact = new AbortController();
}

// An answer that took long is asked for seldom, so that an open page costs the gateway little.
export async function keepShowing(show, every = 2000, thrift = 10) {
  for (;;) {
    const began = performance.now();
    const took = await show().then(() => performance.now() - began, () => 0);
    await sleep(Math.max(every, thrift * took));
    while (document.hidden) await sleep(500);
  }
}
