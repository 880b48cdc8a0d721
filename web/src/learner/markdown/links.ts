// The addresses that somebody else's text may have. A relative one would lead into the console, or call the API.

export function isLink(address: string): boolean {
  return /^(https?:\/\/|mailto:)/i.test(address);
}

export function isPicture(address: string): boolean {
  return /^(https:\/\/|data:image\/)/i.test(address);
}
