// The waiting keys that the user has selected. Each is kept as it was shown, so a key that takes its place later is not
// selected.

const selected = new Map();

const idOf = ({ name, key }) => `${name} ${key}`;

// shownKey returns what a decision needs to know about an applicant.
export const shownKey = ({ member, request, key }) =>
  ({ name: member, key: key.key, fingerprint: key.fingerprint, grant: key.grant, request });

export const has = (key) => selected.has(idOf(key));
export const all = () => [...selected.values()];
export const clear = () => selected.clear();

export function set(key, isSelected) {
  if (isSelected) selected.set(idOf(key), key);
  else selected.delete(idOf(key));
}
