"""What every other layer shares: labels, sample dims, tables, errors and block execution."""
