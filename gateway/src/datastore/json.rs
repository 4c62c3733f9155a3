//! Datastore's messages as JSON. `prost-reflect` does the mapping, given their fields.

use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{
    DescriptorProto, EnumDescriptorProto, EnumValueDescriptorProto, FieldDescriptorProto,
    FileDescriptorProto, MessageOptions, OneofDescriptorProto,
};
use tabella_proto::{Error, ErrorKind, Result};

/// A line for each message, with its fields as `NUMBER:NAME:TYPE`. A type that begins with `*` is
/// repeated, one with `|` belongs to the message's one-of, and one with `.` is well known.
/// `?` marks a second one-of. A name that ends in `Entry` is a map's.
const MESSAGES: &str = "\
PartitionId 2:project_id:string 3:database_id:string 4:namespace_id:string
Key 1:partition_id:PartitionId 2:path:*PathElement
PathElement 1:kind:string 2:id:|int64 3:name:|string
LatLng 1:latitude:double 2:longitude:double
ArrayValue 1:values:*Value
Value 14:meaning:int32 19:exclude_from_indexes:bool 11:null_value:|.NullValue 1:boolean_value:|bool \
 2:integer_value:|int64 3:double_value:|double 10:timestamp_value:|.Timestamp 5:key_value:|Key \
 17:string_value:|string 18:blob_value:|bytes 8:geo_point_value:|LatLng 6:entity_value:|Entity \
 9:array_value:|ArrayValue
ValueEntry 1:key:string 2:value:Value
Entity 1:key:Key 3:properties:*ValueEntry
EntityResult 1:entity:Entity 4:version:int64 6:create_time:.Timestamp 5:update_time:.Timestamp 3:cursor:bytes
Query 2:projection:*Property 3:kind:*Kind 4:filter:Filter 5:order:*Order 6:distinct_on:*Reference \
 7:start_cursor:bytes 8:end_cursor:bytes 10:offset:int32 12:limit:.Int32Value
AggregationQuery 1:nested_query:Query 3:aggregations:*Aggregation
Aggregation 1:count:|Count 2:sum:|Property 3:avg:|Property 7:alias:string
Count 1:up_to:.Int64Value
Kind 1:name:string
Reference 2:name:string
Property 1:property:Reference
Order 1:property:Reference 2:direction:Direction
Filter 1:composite_filter:|CompositeFilter 2:property_filter:|PropertyFilter
CompositeFilter 1:op:Connective 2:filters:*Filter
PropertyFilter 1:property:Reference 2:op:Operator 3:value:Value
Parameter 2:value:|Value 3:cursor:|bytes
ParameterEntry 1:key:string 2:value:Parameter
GqlQuery 1:query_string:string 2:allow_literals:bool 5:named_bindings:*ParameterEntry 4:positional_bindings:*Parameter
Batch 6:skipped_results:int32 3:skipped_cursor:bytes 1:entity_result_type:ResultType 2:entity_results:*EntityResult \
 4:end_cursor:bytes 5:more_results:MoreResults 7:snapshot_version:int64 8:read_time:.Timestamp
AggregationResult 2:aggregate_properties:*ValueEntry
AggregationBatch 1:aggregation_results:*AggregationResult 2:more_results:MoreResults 3:read_time:.Timestamp
ExplainOptions 1:analyze:bool
ExplainMetrics 1:plan_summary:PlanSummary 2:execution_stats:ExecutionStats
PlanSummary 1:indexes_used:*.Struct
ExecutionStats 1:results_returned:int64 3:execution_duration:.Duration 4:read_operations:int64 5:debug_stats:.Struct
Mask 1:paths:*string
ReadOptions 1:read_consistency:|Consistency 2:transaction:|bytes 3:new_transaction:|TransactionOptions 4:read_time:|.Timestamp
TransactionOptions 1:read_write:|ReadWrite 2:read_only:|ReadOnly
ReadWrite 1:previous_transaction:bytes
ReadOnly 1:read_time:.Timestamp
Mutation 4:insert:|Entity 5:update:|Entity 6:upsert:|Entity 7:delete:|Key 8:base_version:?int64 11:update_time:?.Timestamp \
 10:conflict_resolution_strategy:Strategy 9:property_mask:Mask 12:property_transforms:*Transform
Transform 1:property:string 2:set_to_server_value:|ServerValue 3:increment:|Value 4:maximum:|Value 5:minimum:|Value \
 6:append_missing_elements:|ArrayValue 7:remove_all_from_array:|ArrayValue
MutationResult 3:key:Key 4:version:int64 7:create_time:.Timestamp 6:update_time:.Timestamp 5:conflict_detected:bool \
 8:transform_results:*Value
LookupRequest 1:read_options:ReadOptions 3:keys:*Key 5:property_mask:Mask
LookupResponse 1:found:*EntityResult 2:missing:*EntityResult 3:deferred:*Key 5:transaction:bytes 7:read_time:.Timestamp
RunQueryRequest 2:partition_id:PartitionId 1:read_options:ReadOptions 3:query:|Query 7:gql_query:|GqlQuery \
 10:property_mask:Mask 12:explain_options:ExplainOptions
RunQueryResponse 1:batch:Batch 2:query:Query 5:transaction:bytes 9:explain_metrics:ExplainMetrics
RunAggregationQueryRequest 2:partition_id:PartitionId 1:read_options:ReadOptions 3:aggregation_query:|AggregationQuery \
 7:gql_query:|GqlQuery 11:explain_options:ExplainOptions
RunAggregationQueryResponse 1:batch:AggregationBatch 2:query:AggregationQuery 5:transaction:bytes 9:explain_metrics:ExplainMetrics
BeginTransactionRequest 10:transaction_options:TransactionOptions
BeginTransactionResponse 1:transaction:bytes
RollbackRequest 1:transaction:bytes
RollbackResponse
CommitRequest 5:mode:Mode 6:mutations:*Mutation 1:transaction:|bytes 10:single_use_transaction:|TransactionOptions
CommitResponse 3:mutation_results:*MutationResult 4:index_updates:int32 8:commit_time:.Timestamp
AllocateIdsRequest 1:keys:*Key
AllocateIdsResponse 1:keys:*Key
ReserveIdsRequest 1:keys:*Key
ReserveIdsResponse";

/// What every request has besides.
const SCOPE: [&str; 2] = ["8:project_id:string", "9:database_id:string"];

/// A line for each enumeration, with its values from 0 up. `-` is a number that is not used.
const ENUMERATIONS: &str = "\
Direction DIRECTION_UNSPECIFIED ASCENDING DESCENDING
Connective OPERATOR_UNSPECIFIED AND OR
Operator OPERATOR_UNSPECIFIED LESS_THAN LESS_THAN_OR_EQUAL GREATER_THAN GREATER_THAN_OR_EQUAL EQUAL IN - - NOT_EQUAL - HAS_ANCESTOR - NOT_IN
ResultType RESULT_TYPE_UNSPECIFIED FULL PROJECTION KEY_ONLY
MoreResults MORE_RESULTS_TYPE_UNSPECIFIED NOT_FINISHED MORE_RESULTS_AFTER_LIMIT NO_MORE_RESULTS MORE_RESULTS_AFTER_CURSOR
Consistency READ_CONSISTENCY_UNSPECIFIED STRONG EVENTUAL
Strategy STRATEGY_UNSPECIFIED SERVER_VALUE - FAIL
ServerValue SERVER_VALUE_UNSPECIFIED REQUEST_TIME
Mode MODE_UNSPECIFIED TRANSACTIONAL NON_TRANSACTIONAL";

static POOL: LazyLock<Result<DescriptorPool>> = LazyLock::new(|| {
    let file = FileDescriptorProto {
        name: Some("datastore".into()),
        syntax: Some("proto3".into()),
        dependency: ["timestamp", "duration", "struct", "wrappers"]
            .map(|it| format!("google/protobuf/{it}.proto"))
            .into(),
        message_type: MESSAGES
            .lines()
            .map(message)
            .chain(ENUMERATIONS.lines().map(enumeration))
            .collect(),
        ..Default::default()
    };
    let mut pool = DescriptorPool::global();
    pool.add_file_descriptor_proto(file).map_err(|error| ErrorKind::Internal.because(error))?;
    Ok(pool)
});

fn message(line: &str) -> DescriptorProto {
    let (name, fields) = line.split_once(' ').unwrap_or((line, ""));
    let scope = SCOPE.into_iter().filter(|_| name.ends_with("Request"));
    let one_ofs = ["|", "?"].into_iter().filter(|mark| fields.contains(mark));
    DescriptorProto {
        name: Some(name.into()),
        field: fields.split_whitespace().chain(scope).filter_map(field).collect(),
        oneof_decl: one_ofs
            .zip(["first", "second"])
            .map(|(_, name)| OneofDescriptorProto { name: Some(name.into()), options: None })
            .collect(),
        options: Some(MessageOptions {
            map_entry: Some(name.ends_with("Entry")),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn field(text: &str) -> Option<FieldDescriptorProto> {
    let (number, (name, marked)) =
        text.split_once(':').and_then(|(number, rest)| Some((number, rest.split_once(':')?)))?;
    let kind = marked.trim_start_matches(['*', '|', '?']);
    let scalar = Type::from_str_name(&format!("TYPE_{}", kind.to_uppercase()));
    let is_enumeration = ENUMERATIONS.lines().any(|line| line.split(' ').next() == Some(kind));
    Some(FieldDescriptorProto {
        name: Some(name.into()),
        number: number.parse().ok(),
        label: Some(if marked.starts_with('*') { Label::Repeated } else { Label::Optional }.into()),
        r#type: scalar.map(Into::into),
        type_name: scalar.is_none().then(|| match kind.starts_with('.') {
            true => format!(".google.protobuf{kind}"),
            false => format!(".{kind}{}", if is_enumeration { ".Value" } else { "" }),
        }),
        oneof_index: (0..)
            .zip(['|', '?'])
            .find(|(_, mark)| marked.starts_with(*mark))
            .map(|(index, _)| index),
        ..Default::default()
    })
}

/// Each lies in a message of its own, since two of them have a value of the same name.
fn enumeration(line: &str) -> DescriptorProto {
    let (name, values) = line.split_once(' ').unwrap_or_default();
    let value = |(number, name): (i32, &str)| EnumValueDescriptorProto {
        name: Some(name.into()),
        number: Some(number),
        options: None,
    };
    let value = (0..).zip(values.split(' ')).filter(|(_, name)| *name != "-").map(value).collect();
    let enum_type =
        vec![EnumDescriptorProto { name: Some("Value".into()), value, ..Default::default() }];
    DescriptorProto { name: Some(name.into()), enum_type, ..Default::default() }
}

fn descriptor(name: &str) -> Result<MessageDescriptor> {
    POOL.clone()?
        .get_message_by_name(name)
        .ok_or_else(|| ErrorKind::Internal.because(format!("{name} has no JSON form")))
}

/// A field that Tabella does not know is refused.
pub(super) fn decode<M: Message + Default>(name: &str, text: &[u8]) -> Result<M> {
    let mut parser =
        serde_json::Deserializer::from_slice(if text.is_empty() { b"{}" } else { text });
    let message = DynamicMessage::deserialize(descriptor(name)?, &mut parser)
        .and_then(|message| parser.end().map(|()| message));
    message
        .map_err(|error| Error::invalid(format!("Invalid JSON: {:.500}", error.to_string())))?
        .transcode_to()
        .map_err(Error::invalid)
}

pub(super) fn encode(name: &str, message: &impl Message) -> Result<Vec<u8>> {
    let mut dynamic = DynamicMessage::new(descriptor(name)?);
    dynamic.transcode_from(message).map_err(|error| ErrorKind::Internal.because(error))?;
    serde_json::to_vec(&dynamic).map_err(|error| ErrorKind::Internal.because(error))
}
