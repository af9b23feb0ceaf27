from manual.reference.markdown import GENERATED
from manual.reference.pages import generated_pages

pages = generated_pages()
GENERATED.mkdir(parents=True, exist_ok=True)
for stale in set(GENERATED.glob("*.md")) - pages.keys():
    stale.unlink()
for path, text in pages.items():
    path.write_text(text, encoding="utf-8")
