"""The table and figures of Schlaginhaufen and Kamgarpour (ICML 2023), computed anew."""
