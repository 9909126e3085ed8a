/* The files of the HTML page, which the assembler puts into the library as strings. */
#include "inspect/report.h"

#define EMBED(name, path)                                                     \
  __asm__(".pushsection .rodata\n.globl " #name "\n.hidden " #name "\n" #name \
          ":\n.incbin \"" PAGE_FOLDER path "\"\n.byte 0\n.popsection")

EMBED(page_html, "page.html");
EMBED(page_css, "page.css");
EMBED(page_js, "page.js");
EMBED(page_charts_js, "charts.js");
