"""Tools for the manual: `reference` writes its generated pages, and `site` builds it as a site."""
