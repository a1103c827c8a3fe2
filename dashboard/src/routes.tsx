import { createBrowserRouter, Navigate } from "react-router";
import { ListScreen } from "./screens/list/ListScreen";
import { Loading } from "./shared/states";
import { BrokenPage, Home, NoSuchPage } from "./shell/pages";
import { Shell } from "./shell/Shell";

const screens = [
  { index: true, element: <Home /> },
  { path: "ns/:ns", element: <Navigate to="runs" replace /> },
  { path: "ns/:ns/runs", element: <ListScreen /> },
  {
    path: "ns/:ns/runs/:run/:tab?",
    lazy: { Component: async () => (await import("./screens/run/RunScreen")).RunScreen },
  },
  {
    path: "ns/:ns/create",
    lazy: { Component: async () => (await import("./screens/create/CreateScreen")).CreateScreen },
  },
  {
    path: "ns/:ns/compare",
    lazy: { Component: async () => (await import("./screens/compare/CompareScreen")).CompareScreen },
  },
  {
    path: "ns/:ns/usage",
    lazy: { Component: async () => (await import("./screens/usage/UsageScreen")).UsageScreen },
  },
  { path: "*", element: <NoSuchPage /> },
];

export const router = createBrowserRouter([
  {
    element: <Shell />,
    children: [{ errorElement: <BrokenPage />, hydrateFallbackElement: <Loading />, children: screens }],
  },
]);
