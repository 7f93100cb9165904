"""`compare.py PRESET DATA OUT`: does a larger memory help iCaRL? Writes OUT/report.html."""

import sys

import jaxinc

preset, data, out = sys.argv[1:]
with jaxinc.show_progress():
    report = jaxinc.sweep(
        preset, data, out, methods=["icarl-nd"], seeds=[0, 1], vary={"memory": [20, 200]}
    )
for row in report.summary:
    print(f"{row['run']}: {row['last']:.1%} ± {row['last, deviation']:.1%}")
