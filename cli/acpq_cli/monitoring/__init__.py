"""What daemons show of themselves: metrics, health and logs."""
