/** The console's entry. */

import { startActions } from "./actions.js";
import { AgentForm } from "./agent-form.js";
import { Chat } from "./chat.js";
import { showTimes } from "./dom.js";
import { startGuards } from "./guards.js";
import { startKeys } from "./keys.js";
import { startLive } from "./live.js";
import { startNavigation } from "./navigation.js";
import { Terminal } from "./terminal.js";
import { ToolForm } from "./tool-form.js";
import { ToolNames } from "./tool-names.js";

// First, since it notes the page as the server sent it.
startNavigation();
startGuards();
startActions();
startKeys();
startLive();
customElements.define("tm-agent-form", AgentForm);
customElements.define("tm-chat", Chat);
customElements.define("tm-terminal", Terminal);
customElements.define("tm-tool", ToolForm);
customElements.define("tm-tool-names", ToolNames);
setInterval(showTimes, 20_000);
