import { useCallback, useState } from "react";

/** A ref for an element, and its width in pixels. */
export function useWidth(): [(element: HTMLDivElement) => () => void, number] {
  const [width, setWidth] = useState(400);
  const measure = useCallback((element: HTMLDivElement) => {
    setWidth(element.clientWidth);
    const observer = new ResizeObserver(() => setWidth(element.clientWidth));
    observer.observe(element);
    return () => observer.disconnect();
  }, []);
  return [measure, width];
}
