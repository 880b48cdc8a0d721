import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { addCode, getPublicSettings, hasStatus, register } from "../api/labs";
import { signInWithPassword, signInWithProvider } from "../api/session";
import { useAction, useAsync } from "../lib/async";
import { useTitle } from "../lib/hooks";
import { BASE, withQuery } from "../lib/paths";
import { navigate, useParam } from "../lib/router";
import { useConfig, useSession } from "../shell/session";
import { Button, Checkbox, Empty, Field, Input, Loaded, Logo, Notice, Segmented } from "../ui";
import "./learner.css";
import { isLink } from "./markdown/links";

const WAYS = [
  { value: "new", label: "I am new here" },
  { value: "known", label: "I have an account" },
] as const;

/** Where a class's link and QR code lead. It takes the code of somebody who is new, known or signed in already. */
export function Register(): VNode {
  useTitle("Join a class");
  return (
    <main class="join">
      <div class="stack">
        <Logo size={32} />
        <div class="card stack">
          <div>
            <h1>Join a class</h1>
            <p class="muted">A machine of your own, with nothing to install.</p>
          </div>
          {useConfig().labs ? (
            <Joining />
          ) : (
            <Empty title="There are no classes here">This installation runs without the component labs.</Empty>
          )}
        </div>
      </div>
    </main>
  );
}

function Joining(): VNode {
  return (
    <Loaded what="the form" resource={useAsync(getPublicSettings)}>
      {(settings) => <Form settings={settings} />}
    </Loaded>
  );
}

function Form({ settings }: { settings: Record<string, unknown> }): VNode {
  const { oidc } = useConfig();
  const { labs: account, labsNotice } = useSession() ?? {};
  const isOn = (name: string) => String(settings[name]) === "true";
  const text = (name: string) => (typeof settings[name] === "string" ? settings[name] : "");
  const isClosed = isOn("registration-disabled");

  const [code, setCode] = useState(useParam("code")[0]);
  const [way, setWay] = useState<"new" | "known">(isClosed ? "known" : "new");
  const [email, setEmail] = useState("");
  const [password, setPassword] = useState("");
  const [accepts, setAccepts] = useState(false);
  const isNew = !account && way === "new";
  const mustAccept = isNew && isOn("registration-privacy-policy-required");

  const join = useAction(async (through: "form" | "provider") => {
    if (through === "provider") return signInWithProvider(BASE + withQuery("/register", { code }));
    if (mustAccept && !accepts) throw new Error("Accept the policy to register.");
    if (isNew) {
      await register(email.trim(), password, code).catch((error: unknown) => {
        if (hasStatus(error, 409)) setWay("known");
        throw error;
      });
    }
    if (!account) await signInWithPassword(email.trim(), password);
    if (!isNew) await addCode(code);
    navigate("/learn", { replace: true });
  });

  return (
    <form
      class="stack"
      onSubmit={(event) => {
        event.preventDefault();
        join.run("form");
      }}
    >
      {text("motd-ui") && <Notice>{text("motd-ui")}</Notice>}
      {!account && labsNotice && <Notice tone="warn">{labsNotice}</Notice>}
      <Field label="Access code" hint="Your organiser hands it out.">
        <Input class="mono" required autocomplete="off" autocapitalize="none" value={code} onValue={setCode} />
      </Field>
      {account ? (
        <p class="muted">
          You are signed in as <strong>{account.email}</strong>.
        </p>
      ) : (
        <>
          {isClosed ? (
            <Notice>New accounts are made by the organiser. Use the one that you were given.</Notice>
          ) : (
            <Segmented label="Account" options={WAYS} value={way} onValue={setWay} />
          )}
          <Field label="Email">
            <Input
              required
              inputMode="email"
              autocomplete="username"
              maxLength={254}
              value={email}
              onValue={setEmail}
            />
          </Field>
          <Field label="Password" hint={isNew && "Choose one. You need it to come back."}>
            <Input
              type="password"
              required
              autocomplete={isNew ? "new-password" : "current-password"}
              value={password}
              onValue={setPassword}
            />
          </Field>
        </>
      )}
      {mustAccept && (
        <Checkbox checked={accepts} onValue={setAccepts}>
          <span>
            I accept the{" "}
            <Outside
              address={text("registration-privacy-policy-link")}
              name={text("registration-privacy-policy-linkname") || "privacy policy"}
            />
          </span>
        </Checkbox>
      )}
      {join.error && <Notice tone="danger">{join.error.message}</Notice>}
      <Button type="submit" variant="primary" size="large" busy={join.busy}>
        {isNew ? "Register" : "Join"}
      </Button>
      {oidc && !account && (
        <Button size="large" onClick={() => join.run("provider")}>
          Sign in with {oidc.name}
        </Button>
      )}
      {text("imprint-link") && (
        <p class="small">
          <Outside address={text("imprint-link")} name={text("imprint-linkname") || "Imprint"} />
        </p>
      )}
    </form>
  );
}

function Outside({ address, name }: { address: string; name: string }): VNode {
  if (!isLink(address)) return <>{name}</>;
  return (
    <a href={address} target="_blank" rel="noreferrer">
      {name}
    </a>
  );
}
