title: normalnorm
author: the normalnorm contributors
copyright: "2026"

# Give the address on GitHub here, and the chapters get Binder and Colab buttons.
repository:
  url: ""
  branch: main

only_build_toc_files: true
exclude_patterns: [".*", "**/.*", _build, dist, runs, src, tests]

# The site shows the stored outputs, which are the ones that nbval checks.
execute:
  execute_notebooks: "off"

bibtex_bibfiles: [book/references.bib]

parse:
  myst_enable_extensions: [colon_fence, dollarmath, deflist]

sphinx:
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx.ext.mathjax
    - sphinx.ext.napoleon
    - sphinx-mathjax-offline
    - sphinx_exercise
    - sphinx_proof
  local_extensions:
    cross_links: book/_ext
    downloads: book/_ext
    explorer_frames: book/_ext
    launch_buttons: book/_ext
    portable: book/_ext
    redirects: book/_ext
    section_search: book/_ext
    theme_fixes: book/_ext
  recursive_update: true
  config:
    autodoc_inherit_docstrings: false
    autodoc_member_order: bysource
    autodoc_typehints: none
    toc_object_entries_show_parents: hide
    bibtex_reference_style: author_year
    exercise_style: solution_follow_exercise
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_context: {default_mode: auto}
    html_js_files: [explorer.js, page.js]
    html_title: normalnorm
    html_theme_options:
      back_to_top_button: false
      home_page_in_toc: true
      navbar_persistent: []
      use_download_button: true
    myst_heading_anchors: 3
    napoleon_use_ivar: true
    nb_ipywidgets_js: {}
    nb_merge_streams: true
    nb_mime_priority_overrides:
      - [html, application/vnd.jupyter.widget-view+json, null]
    nb_render_markdown_format: myst
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    # For each page that was merged into another, as in "book/old: book/new".
    redirects: {book/open-questions: book/retested}
