import { useParams } from "react-router";

export function RunScreen() {
  return <h1>{useParams().run}</h1>;
}
