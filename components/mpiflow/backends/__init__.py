"""Where runs live and ranks run. Backends act and observe; the lifecycle decides."""
