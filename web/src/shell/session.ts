/** Who is signed in, and to what installation, for components. */

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { currentSession, onSessionChange, type Config, type Session } from "../api/console";
import { Store, useStore } from "../lib/store";

const session = new Store(currentSession());
onSessionChange(() => session.set(currentSession()));

export function useSession(): Session | undefined {
  return useStore(session);
}

/** The app provides it before any page is shown. */
export const ConfigContext = createContext<Config>({ version: "" });

export function useConfig(): Config {
  return useContext(ConfigContext);
}
