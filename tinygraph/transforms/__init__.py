"""`grad` and its relatives: functions that turn a function into its derivative."""
