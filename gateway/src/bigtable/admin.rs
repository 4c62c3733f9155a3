//! `google.bigtable.admin.v2.BigtableTableAdmin`.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use prost::Message;
use prost_types::Any;
use tabella_client::routing::{Router, TableRoute};
use tabella_proto::admin::drop_row_range_request::Target;
use tabella_proto::admin::table::View;
use tabella_proto::admin::{
    self, CheckConsistencyRequest, CheckConsistencyResponse, CreateTableRequest,
    DeleteTableRequest, DropRowRangeRequest, GenerateConsistencyTokenRequest,
    GenerateConsistencyTokenResponse, GetTableRequest, ListTablesRequest, ListTablesResponse,
    ModifyColumnFamiliesRequest, UpdateTableMetadata, UpdateTableRequest,
};
use tabella_proto::grpc::bigtable_table_admin_server::BigtableTableAdmin;
use tabella_proto::longrunning::{Operation, operation};
use tabella_proto::schema::{Change, FamilySteps, SchemaChange, Table};
use tabella_proto::{Error, ErrorKind, KeyRange, Result, names};
use tonic::{Request, Response, Status};

use super::schema::{describe, family_step, new_table, updated_protection};
use crate::deadline::patience;

pub(crate) struct Admin {
    pub router: Arc<Router>,
}

type Reply<T> = Result<Response<T>, Status>;

impl Admin {
    async fn change(&self, table: String, change: Change) -> Result<Table> {
        names::split_table(&table)?;
        self.router.directory().change_schema(&SchemaChange { table, change: Some(change) }).await
    }

    async fn get(&self, name: &str) -> Result<Table> {
        names::split_table(name)?;
        self.router.directory().get_table(name).await
    }
}

#[async_trait]
impl BigtableTableAdmin for Admin {
    async fn create_table(&self, request: Request<CreateTableRequest>) -> Reply<admin::Table> {
        let CreateTableRequest { parent, table_id, table, initial_splits } = request.into_inner();
        names::check_instance(&parent)?;
        let splits = initial_splits.into_iter().map(|split| split.key).collect();
        let change = Change::Create(new_table(table.unwrap_or_default(), splits)?);
        let table = self.change(format!("{parent}/tables/{table_id}"), change).await?;
        Ok(Response::new(describe(table, View::SchemaView)))
    }

    async fn list_tables(&self, request: Request<ListTablesRequest>) -> Reply<ListTablesResponse> {
        let request = request.into_inner();
        names::check_instance(&request.parent)?;
        let (page_size, after) = page(&request)?;
        let mut names = self.router.directory().list_tables(&request.parent).await?;
        names.retain(|name| name.as_str() > after);
        let mut reply = ListTablesResponse::default();
        if page_size > 0 && names.len() > page_size {
            names.truncate(page_size);
            reply.next_page_token = format!("{page_size}:{}", names[page_size - 1]);
        }
        for name in names {
            match request.view() {
                View::Unspecified | View::NameOnly => {
                    reply.tables.push(admin::Table { name, ..Default::default() })
                }
                view => match self.get(&name).await {
                    Err(deleted) if deleted.kind() == ErrorKind::NotFound => {}
                    table => reply.tables.push(describe(table?, view)),
                },
            }
        }
        Ok(Response::new(reply))
    }

    async fn get_table(&self, request: Request<GetTableRequest>) -> Reply<admin::Table> {
        let request = request.into_inner();
        Ok(Response::new(describe(self.get(&request.name).await?, request.view())))
    }

    /// The operation is done when it is returned, so there is never one to poll.
    async fn update_table(&self, request: Request<UpdateTableRequest>) -> Reply<Operation> {
        let (request, start_time) = (request.into_inner(), Some(SystemTime::now().into()));
        let wanted = request.table.unwrap_or_default();
        let table =
            match updated_protection(&wanted, &request.update_mask.unwrap_or_default().paths)? {
                Some(protect) => self.change(wanted.name.clone(), Change::Protect(protect)).await?,
                None => self.get(&wanted.name).await?,
            };
        let end_time = Some(SystemTime::now().into());
        Ok(Response::new(Operation {
            name: format!("operations/{}/update", wanted.name),
            metadata: Some(any(
                "UpdateTableMetadata",
                &UpdateTableMetadata { name: wanted.name, start_time, end_time },
            )),
            done: true,
            result: Some(operation::Result::Response(any(
                "Table",
                &describe(table, View::SchemaView),
            ))),
        }))
    }

    async fn delete_table(&self, request: Request<DeleteTableRequest>) -> Reply<()> {
        self.change(request.into_inner().name, Change::Delete(())).await?;
        Ok(Response::new(()))
    }

    async fn modify_column_families(
        &self,
        request: Request<ModifyColumnFamiliesRequest>,
    ) -> Reply<admin::Table> {
        let request = request.into_inner();
        let steps = request.modifications.into_iter().map(family_step).collect::<Result<_>>()?;
        let table =
            self.change(request.name, Change::ModifyFamilies(FamilySteps { steps })).await?;
        Ok(Response::new(describe(table, View::SchemaView)))
    }

    async fn drop_row_range(&self, request: Request<DropRowRangeRequest>) -> Reply<()> {
        let (metadata, _, request) = request.into_parts();
        let name = self.get(&request.name).await?.name;
        let range = match request.target {
            Some(Target::RowKeyPrefix(prefix)) if !prefix.is_empty() => KeyRange::prefix(&prefix),
            Some(Target::DeleteAllDataFromTable(true)) => KeyRange::default(),
            Some(Target::DeleteAllDataFromTable(false)) => return Ok(Response::new(())),
            _ => {
                return Err(Error::invalid(
                    "Give a non-empty row_key_prefix, or delete_all_data_from_table",
                )
                .into());
            }
        };
        let table = TableRoute { router: self.router.clone(), name, timeout: patience(&metadata) };
        Ok(Response::new(table.drop_range(range).await?))
    }

    async fn generate_consistency_token(
        &self,
        request: Request<GenerateConsistencyTokenRequest>,
    ) -> Reply<GenerateConsistencyTokenResponse> {
        let consistency_token = consistency_token(&self.get(&request.get_ref().name).await?);
        Ok(Response::new(GenerateConsistencyTokenResponse { consistency_token }))
    }

    async fn check_consistency(
        &self,
        request: Request<CheckConsistencyRequest>,
    ) -> Reply<CheckConsistencyResponse> {
        let request = request.into_inner();
        if request.consistency_token != consistency_token(&self.get(&request.name).await?) {
            return Err(Error::invalid("The consistency token is not one of this table's").into());
        }
        Ok(Response::new(CheckConsistencyResponse { consistent: true }))
    }
}

/// There is one copy of a table, which is always consistent, so a token only has to name it.
fn consistency_token(table: &Table) -> String {
    format!("table-{}", table.id)
}

/// The size of a page, or 0 for no limit, and the name that it comes after.
fn page(request: &ListTablesRequest) -> Result<(usize, &str)> {
    let size = usize::try_from(request.page_size)
        .map_err(|_| Error::invalid("page_size must not be negative"))?;
    if request.page_token.is_empty() {
        return Ok((size, ""));
    }
    (request.page_token.split_once(':').and_then(|(size, after)| Some((size.parse().ok()?, after))))
        .filter(|(first_size, after)| {
            [0, *first_size].contains(&size) && after.starts_with(&request.parent)
        })
        .ok_or_else(|| {
            Error::invalid("page_token is not from this listing, or page_size has changed")
        })
}

fn any(name: &str, message: &impl Message) -> Any {
    Any {
        type_url: format!("type.googleapis.com/google.bigtable.admin.v2.{name}"),
        value: message.encode_to_vec(),
    }
}
