site_name: lrkit
site_dir: build/site
use_directory_urls: false  # so that the site also opens from a folder
theme:
  name: readthedocs
  highlightjs: false  # it would be loaded from another host
  navigation_depth: 2
extra_css: [site.css]
plugins: [search]
hooks: [docs/generate/site_home.py]
exclude_docs: generate/
markdown_extensions:
  - toc:
      permalink: true
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Start:
      - getting-started.md
      - concepts.md
  - Guard and check:
      - guarding-a-job.md
      - checking-a-run.md
      - log-formats.md
      - sharing-a-report.md
  - Schedule:
      - scheduler.md
      - resuming.md
      - changing-course.md
      - trainers.md
      - distributed.md
      - config-files.md
      - optax.md
      - replacing-a-scheduler.md
  - Choose:
      - range-test.md
      - comparing-runs.md
      - forecast.md
  - Reference:
      - reference/commands.md
      - reference/findings.md
      - reference/presets.md
      - reference/api.md
      - reference/tools.md
      - reference/replacements.md
      - reference/equivalents.md
      - reference/formats.md
  - Project:
      - evidence.md
      - changelog.md
      - contributing.md
      - architecture.md
