import { expect, test } from "vitest";
import { PAGE_SIZE, toJobQuery } from "./filters";

const ask = (address: string) => toJobQuery(new URLSearchParams(address));

test("an address says what the server is asked", () => {
  expect(ask("namespace=lab&search=+bert+&state=Waiting&kind=Sweep&sort=-expected+start&page=3")).toEqual({
    namespace: "lab",
    search: "bert",
    state: ["Waiting"],
    kind: "Sweep",
    sort: "expectedStart",
    descending: true,
    offset: 2 * PAGE_SIZE,
    limit: PAGE_SIZE,
  });
});

test.each(["state=asleep", "kind=Pod", "sort=-constructor", "page=0", "page=-1", "page=1e99", "search=+"])(
  "%s is ignored",
  (address) => expect(ask(address)).toEqual({ offset: 0, limit: PAGE_SIZE }),
);
