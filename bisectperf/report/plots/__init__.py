"""The plots of the HTML report and the bundle."""
