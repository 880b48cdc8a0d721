import "./styles/index.css";

import { render } from "preact";
import { App } from "./shell/App";
import { restoreTheme } from "./shell/theme";

restoreTheme();
render(<App />, document.getElementById("app") ?? document.body);
