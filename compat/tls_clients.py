"""Google's Python clients over TLS, with a token. Usage: tls_clients.py HOST:PORT CA_FILE TOKEN"""

import sys
from pathlib import Path

import grpc
from google.cloud import bigtable_admin_v2, datastore_v1
from google.cloud.bigtable_admin_v2.services.bigtable_table_admin import transports as admin
from google.cloud.datastore_v1.services.datastore import transports as entities

address, ca_file, token = sys.argv[1:]
credentials = grpc.composite_channel_credentials(
    grpc.ssl_channel_credentials(Path(ca_file).read_bytes()),
    grpc.access_token_call_credentials(token),
)
channel = grpc.secure_channel(address, credentials)

tables = bigtable_admin_v2.BigtableTableAdminClient(
    transport=admin.BigtableTableAdminGrpcTransport(channel=channel)
)
table = tables.create_table(parent="projects/tls/instances/local", table_id="t", table={})
assert [it.name for it in tables.list_tables(parent="projects/tls/instances/local")] == [table.name]

store = datastore_v1.DatastoreClient(transport=entities.DatastoreGrpcTransport(channel=channel))
assert store.allocate_ids(project_id="tls", keys=[{"path": [{"kind": "K"}]}]).keys[0].path[0].id
print("Python clients with TLS and a token: ok")
