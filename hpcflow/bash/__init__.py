"""Shell text: quoting, and the templates and fragments in jobscripts/."""
