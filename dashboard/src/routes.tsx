import { createBrowserRouter } from "react-router";
import { Loading } from "./shared/states";
import { Shell } from "./shell/Shell";

export const router = createBrowserRouter([
  {
    element: <Shell />,
    hydrateFallbackElement: <Loading />,
    children: [
      {
        path: "ns/:ns/runs/:run/:tab?",
        lazy: { Component: async () => (await import("./screens/run/RunScreen")).RunScreen },
      },
      {
        path: "ns/:ns/compare",
        lazy: { Component: async () => (await import("./screens/compare/CompareScreen")).CompareScreen },
      },
    ],
  },
]);
