"""Update the calibration table: python -m benchmarks.validity.calibration [COMMAND] [DESIGN...]."""

import argparse

from benchmarks.validity.calibration import table
from benchmarks.validity.calibration.designs import DESIGNS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="?", choices=table.COMMANDS, help="default: all")
    parser.add_argument("designs", nargs="*", help=f"default: all of {', '.join(DESIGNS)}")
    parser.add_argument(
        "--trial",
        type=int,
        metavar="SETS",
        help="print the rates of other data sets; write nothing",
    )
    parser.add_argument("--summary", action="store_true", help="only summarise the stored rows")
    options = parser.parse_args()
    if unknown := set(options.designs) - set(table.get_designs(options.command)):
        parser.error(f"unknown designs: {', '.join(sorted(unknown))}")
    for command in [options.command] if options.command else table.COMMANDS:
        if options.summary:
            print(table.format_summary(command))
            continue
        for design in options.designs or table.get_designs(command):
            if options.trial:
                rows = table.measure_cells(command, design, range(options.trial), table.TRIAL_SEED)
            else:
                rows = table.calibrate_design(command, design)
                table.update_table(command, rows)
            is_miss = table.find_misses(rows)
            print(rows.assign(miss=is_miss.map({True: "MISS", False: ""})).to_string(), flush=True)


if __name__ == "__main__":
    main()
