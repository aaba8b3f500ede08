//! OAuth 2 tokens, signed with a key that a private node is given.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;

use super::{json, until};

const KEY: &str = "a-signing-key-for-the-tests-only";

/// The plugin's entry in `advanced.config`.
pub(super) fn plugin_settings() -> String {
    let key = BASE64_URL_SAFE_NO_PAD.encode(KEY);
    let jwk = format!(r#"#{{<<"kty">> => <<"oct">>, <<"alg">> => <<"HS256">>, <<"k">> => <<"{key}">>}}"#);
    let keys = format!(r#"{{key_config, [{{signing_keys, #{{<<"test">> => {{map, {jwk}}}}}}}]}}"#);
    format!(r#"{{rabbitmq_auth_backend_oauth2, [{{resource_server_id, <<"rabbitmq">>}}, {keys}]}}"#)
}

pub struct Token {
    pub text: String,
    expires_at: SystemTime,
}

/// `scopes` are like `read:*/*`.
pub fn token(user: &str, scopes: &[&str], seconds: u64) -> Token {
    let expiry = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + seconds;
    let scopes: Vec<_> = scopes.iter().map(|scope| format!("rabbitmq.{scope}")).collect();
    let claims =
        json!({"sub": user, "aud": ["rabbitmq"], "scope": scopes, "exp": expiry, "jti": fastrand::u32(..)});
    let parts = [json!({"alg": "HS256", "typ": "JWT", "kid": "test"}), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, KEY.as_bytes()), signed.as_bytes());
    Token {
        text: format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)),
        expires_at: UNIX_EPOCH + Duration::from_secs(expiry),
    }
}

impl Token {
    pub const ALL_SCOPES: &[&str] = &["configure:*/*", "write:*/*", "read:*/*"];

    pub fn await_expiry(&self) {
        until("the token has expired", || SystemTime::now() > self.expires_at);
    }
}
