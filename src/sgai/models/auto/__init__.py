"""`init=auto`: grows several kinds of gates, and blends their readouts on rows they never saw."""
