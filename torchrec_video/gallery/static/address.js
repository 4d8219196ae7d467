// The filters, the order and the open clips live after the # of the address, also on file://.

const MAX_CHOSEN = 4;

const address = {
  onChange: () => {},
  values: new URLSearchParams(location.hash.slice(1)),

  get(name) {
    return this.values.get(name) ?? "";
  },

  ids(name) {
    return [...new Set(this.get(name).split(" ").filter(Boolean))].slice(0, MAX_CHOSEN);
  },

  with(changes) {
    const values = new URLSearchParams(this.values);
    for (const [name, value] of Object.entries(changes)) {
      if (value) values.set(name, value);
      else values.delete(name);
    }
    return `#${values}`;
  },

  // With `asPage`, Back undoes the change.
  set(changes, asPage = false) {
    if (asPage) history.pushState({ isOwnPage: "open" in changes }, "", this.with(changes));
    else history.replaceState(history.state, "", this.with(changes));
    this.read();
  },

  read() {
    const before = this.values;
    this.values = new URLSearchParams(location.hash.slice(1));
    const names = [...before.keys(), ...this.values.keys()];
    this.onChange(new Set(names.filter((name) => before.get(name) !== this.values.get(name))));
  },
};
addEventListener("popstate", () => address.read());
