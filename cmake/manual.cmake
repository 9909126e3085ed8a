# Writes tenter.1 in the current folder, from its template and `tenter --help`.
execute_process(COMMAND ${TENTER} --help OUTPUT_VARIABLE help RESULT_VARIABLE status)
if(NOT help MATCHES "usage:[^\n]*\n(.*)\nOptions[^\n]*(.*)\nExit status")
  message(FATAL_ERROR "${TENTER} --help (status ${status}) lists no commands and options")
endif()
set(COMMANDS "${CMAKE_MATCH_1}")
set(OPTIONS "${CMAKE_MATCH_2}")

# In the help, two spaces or a line break and its indent stand between a term and its meaning.
foreach(part COMMANDS OPTIONS)
  string(REPLACE "\\" "\\e" text "${${part}}")
  string(REGEX REPLACE "\n   +" "  " text "${text}")
  string(REGEX REPLACE "\n(  )?(([^ \n]+ )*[^ \n]+)  +" "\n.TP\n\\\\fB\\2\\\\fR\n\\\\&" text "${text}")
  string(REPLACE "-" "\\-" text "${text}")
  string(STRIP "${text}" ${part})
endforeach()
configure_file(${CMAKE_CURRENT_LIST_DIR}/tenter.1.in tenter.1 @ONLY)
file(TOUCH tenter.1)
