# A folder may use only those before it.
foreach(folder errors os tensor record text image ops resources plan store optimizer graph importer
               hub passes model repository engine training tasks)
  add_subdirectory(${folder})
endforeach()
