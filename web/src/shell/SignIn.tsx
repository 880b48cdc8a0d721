import "./sign-in.css";

import { KeyRound } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import { signInWithPassword, signInWithProvider, signInWithToken } from "../api/console";
import { useAction } from "../lib/async";
import { useTitle } from "../lib/hooks";
import { Button, Field, Input, Link, Logo, Notice, Tabs } from "../ui";
import { useConfig, useSession } from "./session";
import { ThemeSwitch } from "./theme";

const WAYS = [
  { value: "labs", label: "Labs account" },
  { value: "user", label: "Kubernetes" },
] as const;

interface SignInProps {
  /** What the page that was asked for needs. It is shown once there is that. */
  needs?: "user" | "labs";
  /** Why the link or the provider signed nobody in. */
  failure?: string;
}

export function SignIn({ needs, failure }: SignInProps): VNode {
  useTitle("Sign in");
  const { oidc, labs } = useConfig();
  const session = useSession();
  const [chosen, setChosen] = useState(needs ?? "labs");
  const provider = useAction(() => signInWithProvider());
  const problem = provider.error?.message ?? failure;
  const form = labs && chosen === "labs" ? <PasswordForm /> : <TokenForm />;
  return (
    <main class="sign-in">
      <Harbour />
      <div class="sign-in-form stack">
        <h1>Sign in</h1>
        {problem && <Notice tone="danger">{problem}</Notice>}
        {session && (
          <Notice>
            {needs === "labs"
              ? (session.labsNotice ?? "This page needs a labs account.")
              : "This page needs a Kubernetes user."}{" "}
            <Link to="/">Go back</Link>
          </Notice>
        )}
        {oidc && (
          <>
            <Button variant="primary" size="large" icon={KeyRound} busy={provider.busy} onClick={() => provider.run()}>
              Sign in with {oidc.name}
            </Button>
            <p class="divider">or</p>
          </>
        )}
        {labs ? (
          <Tabs label="Way to sign in" options={WAYS} value={chosen} onValue={setChosen}>
            {form}
          </Tabs>
        ) : (
          form
        )}
      </div>
      <div class="sign-in-theme">
        <ThemeSwitch />
      </div>
    </main>
  );
}

function PasswordForm(): VNode {
  const [email, setEmail] = useState("");
  const [password, setPassword] = useState("");
  return (
    <>
      <Form signIn={() => signInWithPassword(email.trim(), password)}>
        <Field label="Email">
          <Input autocomplete="username" autocapitalize="off" required value={email} onValue={setEmail} />
        </Field>
        <Field label="Password">
          <Input type="password" autocomplete="current-password" required value={password} onValue={setPassword} />
        </Field>
      </Form>
      <p class="muted">
        New to a class? <Link to="/register">Register with a code</Link>
      </p>
    </>
  );
}

function TokenForm(): VNode {
  const [token, setToken] = useState("");
  const hint = (
    <>
      Any bearer token that the hub accepts, as from <code>kubectl create token NAME</code>. You will see what its RBAC
      allows.
    </>
  );
  return (
    <Form signIn={() => signInWithToken(token.trim())}>
      <Field label="Kubernetes token" hint={hint}>
        <Input type="password" autocomplete="off" required value={token} onValue={setToken} />
      </Field>
    </Form>
  );
}

function Form({ signIn, children }: { signIn: () => Promise<void>; children: ComponentChildren }): VNode {
  const { run, busy, error } = useAction(signIn);
  const variant = useConfig().oidc ? "default" : "primary";
  const submit = (event: Event): void => {
    event.preventDefault();
    run();
  };
  return (
    <form class="stack" onSubmit={submit}>
      {children}
      {error && <Notice tone="danger">{error.message}</Notice>}
      <Button type="submit" variant={variant} size="large" busy={busy}>
        Sign in
      </Button>
    </form>
  );
}

/** The panel beside the form: the name, over a chart's depth contours. */
function Harbour(): VNode {
  const contour = "M-90-20C-80-80-10-95 35-70S120-30 95 25 30 70-15 85-100 45-90-20Z";
  return (
    <div class="harbour">
      <svg viewBox="-520 -620 700 900" preserveAspectRatio="xMaxYMax slice" aria-hidden>
        {[0.5, 1, 1.6, 2.3, 3.1, 4, 5, 6.1].map((scale) => (
          <path key={scale} d={contour} transform={`rotate(${scale * 5}) scale(${scale})`} />
        ))}
      </svg>
      <Logo size={32} />
      <p>
        <strong>One fleet, one calendar.</strong>
        Jobs, classes and maintenance share your clusters, and each knows when its turn comes.
      </p>
    </div>
  );
}
