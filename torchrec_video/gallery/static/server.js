// The server's addresses, and whether it answers.

const PATIENCE_MILLISECONDS = 4000, GIVE_UP_MILLISECONDS = 60000;
const NO_CONNECTION = "no connection: is the server running, and the tunnel?";
const NEW_TOKEN = "the server has a new token. Open the link that it printed.";

const server = {
  // No cookie holds it, so the browser adds it to no other site's requests.
  token: new URLSearchParams(location.search).get("token"),
  trouble: "",
  waiting: [],
  onChange: () => {},

  // Below the page's own path, which a proxy may have chosen, with or without its last slash.
  url(path, values = {}) {
    const query = `${new URLSearchParams({ ...values, ...(this.token && { token: this.token }) })}`;
    return `${location.origin}${location.pathname.replace(/\/?$/, "/")}${path}${query && "?"}${query}`;
  },

  // The gallery's own answer, or null. A proxy's error page is a lost connection too.
  async ask(url, options = {}) {
    const giveUp = new AbortController(), timer = setTimeout(() => giveUp.abort(), GIVE_UP_MILLISECONDS);
    const answer = await fetch(url, { ...options, signal: giveUp.signal }).catch(() => null);
    clearTimeout(timer);
    const isOurs = answer?.headers.has("X-Torchrec-Video");
    if (isOurs && answer.status !== 403) return answer;
    this.setTrouble(isOurs ? `no connection: ${NEW_TOKEN}` : NO_CONNECTION);
    return null;
  },

  // Asks until the whole body has come. A refusal is thrown, in the server's words.
  async read(url, how) {
    for (; ; await this.nextAnswer()) {
      const answer = await this.ask(url);
      if (answer && !answer.ok) throw new Error(await answer.text());
      const body = await answer?.[how]().catch(() => null);
      if (body) return body;
    }
  },

  nextAnswer() {
    return new Promise((done) => this.waiting.push(done));
  },

  setTrouble(trouble) {
    const isBack = Boolean(this.trouble) && !trouble;
    this.trouble = trouble;
    if (!trouble) for (const done of this.waiting.splice(0)) done();
    this.onChange(isBack);
  },
};
