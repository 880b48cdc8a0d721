/** The design system. Its styles are in `../styles`, and icons come from `lucide-preact`. */

export * from "./Badge";
export * from "./Button";
export * from "./Choice";
export * from "./Dialog";
export * from "./Field";
export * from "./figures";
export * from "./Link";
export * from "./Logo";
export * from "./Notice";
export * from "./Page";
export * from "./states";
export * from "./Table";
export * from "./Time";
export * from "./toast";
