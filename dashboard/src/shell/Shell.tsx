import {
  Button,
  Masthead,
  MastheadBrand,
  MastheadContent,
  MastheadMain,
  Page,
  SkipToContent,
} from "@patternfly/react-core";
import { AdjustIcon, UserIcon } from "@patternfly/react-icons";
import { useEffect, useRef, useState } from "react";
import { Link, Outlet, useLocation } from "react-router";
import { useSession } from "../api/queries";
import { Choice } from "../shared/Choice";
import { paths, useNamespace } from "../shared/paths";
import { ConnectionBanner } from "./ConnectionBanner";
import logo from "./logo.svg";
import { NamespacePicker } from "./NamespacePicker";
import { Navigation } from "./Navigation";
import "./shell.css";
import { setTheme, storedTheme, THEMES, type Theme } from "./theme";

const focusMain = () => document.getElementById("main")?.focus();

export function Shell() {
  useFocusOnNewScreen();
  const skip = (
    <SkipToContent
      href="#main"
      onClick={(event) => {
        event.preventDefault();
        focusMain();
      }}
    >
      Skip to content
    </SkipToContent>
  );
  return (
    <Page
      className="mf-page"
      masthead={<Header />}
      skipToContent={skip}
      mainContainerId="main"
      isContentFilled
      sidebar={null}
    >
      <ConnectionBanner />
      <Outlet />
    </Page>
  );
}

function Header() {
  const namespace = useNamespace();
  const session = useSession().data;
  const [theme, showTheme] = useState(storedTheme);
  const choose = (next: string) => {
    setTheme(next as Theme);
    showTheme(storedTheme());
  };
  return (
    <Masthead className="mf-header" display={{ default: "inline" }}>
      <MastheadMain>
        <MastheadBrand>
          <Link className="mf-brand" to={namespace ? paths.runs(namespace) : "/"}>
            <img src={logo} alt="" width={32} height={32} />
            mpiflow
          </Link>
        </MastheadBrand>
      </MastheadMain>
      <MastheadContent className="mf-masthead">
        <NamespacePicker />
        <Navigation />
        <div className="mf-masthead-end">
          <Choice
            label="Theme"
            variant="plainText"
            icon={<AdjustIcon />}
            atEnd
            options={THEMES.map((value) => ({ value }))}
            value={theme}
            onChange={choose}
          >
            Theme
          </Choice>
          {session && (
            <span className="mf-user" title={session.user}>
              <UserIcon /> {session.user}
            </span>
          )}
          {session?.sign_out && (
            <Button variant="link" isInline component="a" href={session.sign_out}>
              Sign out
            </Button>
          )}
        </div>
      </MastheadContent>
    </Masthead>
  );
}

/** As a page load would, for keyboards and screen readers. Another tab of a run is the same screen. */
function useFocusOnNewScreen() {
  const screen = useLocation().pathname.split("/").slice(2, 5).join("/");
  const shown = useRef(screen);
  useEffect(() => {
    if (shown.current && shown.current !== screen) {
      focusMain();
      document.getElementById("main")?.scrollTo(0, 0);
    }
    shown.current = screen;
  }, [screen]);
}
