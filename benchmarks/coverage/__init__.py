"""The tables of docs/coverage.md, and the audit behind them."""
