"""The page's style sheet. Colour only repeats what a word, a sign, a border or a pattern already says."""

STYLE = """
:root { color-scheme: light dark; --ink: #1b1f24; --quiet: #555e68; --paper: #fff; --panel: #f4f6f8; --rule: #ccd3da;
  --accent: #0b5cad; --good: #17692f; --bad: #b3261e; --fill: #cfe2f6; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6eaee; --quiet: #a5afba; --paper: #14181d; --panel: #1e242b;
  --rule: #3c4651; --accent: #7db7f5; --good: #6fd08c; --bad: #ff9088; --fill: #234260; } }
* { box-sizing: border-box; }
body { margin: 0; background: var(--paper); color: var(--ink); font: 15px/1.5 system-ui, sans-serif; }
main { max-width: 66rem; margin: 0 auto; padding: 1.25rem 1rem 4rem; }
a { color: var(--accent); }
:focus-visible { outline: 3px solid var(--accent); outline-offset: 2px; }
h1 { font-size: 1.4rem; margin: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin: 1.75rem 0 .6rem; }
code, pre { font: 13px/1.45 ui-monospace, monospace; }
code { border: 1px solid var(--rule); border-radius: 4px; padding: 0 .25em; background: var(--paper); }
pre { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; }
header { --state: var(--quiet); background: var(--panel); border-left: 6px solid var(--state); padding: 1rem 1.25rem; }
header.succeeded { --state: var(--good); }
header.failed { --state: var(--bad); }
header pre { background: var(--paper); border: 1px solid var(--rule); padding: .4rem .6rem; }
.verdict { color: var(--state); margin-right: .4rem; }
.headline { font-size: 1.1rem; margin: .4rem 0 .8rem; overflow-wrap: anywhere; }
.quiet, dt, figcaption span, .workers p { color: var(--quiet); overflow-wrap: anywhere; }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .3rem 1.25rem; margin: 0; }
dd { margin: 0; overflow-wrap: anywhere; }
nav { display: flex; flex-wrap: wrap; gap: .25rem 1.25rem; margin-top: 1rem; }
.table { overflow-x: auto; margin: .75rem 0; }
table { border-collapse: collapse; min-width: min(100%, 28rem); }
#timeline table, #inputs table, #checkpoints table { width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .25rem 1.25rem .25rem 0; white-space: nowrap;
  border-bottom: 1px solid var(--rule); font-variant-numeric: tabular-nums; }
td.long { white-space: normal; overflow-wrap: anywhere; min-width: 14rem; }
.bar { display: flex; gap: 2px; font-size: .8rem; }
.bar div { flex-basis: 0; min-width: 6px; overflow: hidden; border: 1px solid var(--quiet); padding: .3rem 0;
  text-align: center; container-type: inline-size; }
.bar span { background: var(--paper); padding: 0 .3rem; border-radius: 3px; }
@container (max-width: 5rem) { .bar span { visibility: hidden; } }
.bar .running { background: var(--fill); border-width: 2px; }
.bar .queued { border-style: dashed; }
.bar .restarting { background: repeating-linear-gradient(45deg, var(--bad) 0 2px, transparent 2px 7px); }
details { margin: .4rem 0; }
summary { cursor: pointer; padding: .15rem 0; }
strong { color: var(--bad); }
.workers { display: grid; grid-template-columns: repeat(auto-fill, minmax(15rem, 1fr)); gap: .6rem; padding: 0;
  margin: .4rem 0 .8rem; list-style: none; }
.workers > li { border: 1px solid var(--rule); border-radius: 6px; padding: .5rem .7rem; }
.workers > li.blamed { border: 3px solid var(--bad); }
.workers p { margin: 0 0 .3rem; font-size: .85rem; }
.workers ul { display: flex; flex-wrap: wrap; gap: .25rem; padding: 0; list-style: none; font-size: .8rem; }
.workers ul li { background: var(--panel); border-radius: 4px; padding: .05rem .4rem; }
.workers ul .blamed { font-weight: bold; outline: 1px solid var(--bad); }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 22rem), 1fr)); gap: 1rem 2rem; }
figure { margin: 0; }
figcaption b { margin-right: .6rem; overflow-wrap: anywhere; }
svg text { fill: var(--quiet); font-size: 12px; }
svg .grid { stroke: var(--rule); }
svg polyline { fill: none; stroke: var(--accent); stroke-width: 2; stroke-linejoin: round; }
svg circle { fill: var(--accent); }
.legend { display: flex; flex-wrap: wrap; gap: 0 1rem; justify-content: center; margin: 0; font-size: .85rem; }
.legend svg { width: 32px; height: 10px; margin-right: .4rem; }
/* Reversed, so that a log opens scrolled to its end, where the error is. */
.log { display: flex; flex-direction: column-reverse; max-height: 28rem; overflow: auto; margin-top: .3rem;
  background: var(--panel); padding: .5rem .7rem; }
@media (max-width: 36rem) { dl { grid-template-columns: minmax(0, 1fr); gap: 0; } dd { margin-bottom: .4rem; } }
@media print { nav { display: none; } .log { max-height: none; } }
"""
