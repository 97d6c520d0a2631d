"""``python -m dostk`` runs the command line."""

from dostk.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
