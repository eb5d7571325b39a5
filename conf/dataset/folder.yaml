_target_: targi.data.dataset.load_path
path: ??? # a benchmark directory, or a file, archive or glob of facts
nodes: null # a node table; defaults to the directory's nodes.tsv, if that exists
columns: null # such as [drug,effect,gene], for a header that is not recognised
encoding: null # such as cp1252, for text that is not UTF-8
separator: null # tab, comma, semicolon, bar or space
skip_incomplete: false # skip rows that lack a head, relation or tail
id_spaces: null # separate or shared: whether head 1 and tail 1 are two entities or one
node_id: null # the id column of the node table
weight_column: null
time_column: null
end_time_column: null
where: null # a filter on the facts, such as 'weight >= 4'
mapping: null # a YAML file that overrides how tables become facts
query: null # an SQL query whose result is the table of facts
keep_nulls: null # true reads NULL as a label, not as a missing value
valid_share: 0.1 # the fraction of the facts that is held out if there are no validation targets
