# The demo's sample. A language model wrote and labelled it, and every brand, person, company and town is invented.
#
# A phrase lists its choices between bars. {name} stands for a choice of the phrase `name`, and is an entity if that
# name is a type; {type:name} gives it another type. Entities inside a choice are nested, and <angle brackets> mark a
# gap that is no part of the entity.

types: [brand, product, size, person, company, court, place, date, money, law]

# The corpus's texts with the ids 0 to 4. They are written out in full, and none follows a pattern below to the letter.
shown:
  titles:
    - 薇茉拉 控油妆前乳 30ml 敏感肌可用 正品包邮
    - 【现货】栖禾无线（降噪）耳机 学生宿舍通勤
  judgments:
    - 2024年3月18日，被告人闻砚秋在柏景行家中窃得现金3200元。
    - 原告岚屿家居有限公司不服临澜市人民法院的判决，提起上诉。
    - 依照《中华人民共和国刑法》（2020年修正）第二百六十四条之规定，判处罚金五千元。

phrases:
  titles: >-
    {brand}{item} {pitch} | {brand} {item} {pitch} {pitch} | {offer}{brand}{item}{pitch} |
    {offer}{brand}{item} {pitch}{pitch} | {brand} {item} | {pitch} {brand} {item} | {brand}官方旗舰店 {item} {pitch} |
    {brand} {item} 送{product} | {item} {pitch}{pitch} | {offer}{brand} {item} {pitch} | {brand}/{brand} {item} {pitch}
  item: >-
    {effect}{product:care} {size:volume} | {effect}{effect}{product:care}{size:volume} |
    {product:care} {effect} {size:volume}装 | {product:care}+{product:care}套装 {size:pack} |
    {quality}{product:gear} | {product:gear} {quality}{quality} | {quality}{product:gear} {size:length} |
    {product:gear} | {product:food}{size:weight} | {taste}{product:food} {size:weight} {size:pack}
  judgments: >-
    {date}，被告人{person}在{place}{took}现金{money}。 |
    {date}{hour}，{person}伙同{person}至{place}，{took}{person}的{product}一件，价值{money}。 |
    经审理查明，{date}，被告人{person}在{place}{took}{brand}牌{product}，后以{money}的价格卖给{person}。 |
    {party}{person}与{party}{company}{dispute}一案，本院于{date}立案。 |
    {party}{company}诉{party}{person}{dispute}一案，由{court}审理终结。 |
    {party}{company}不服{court}于{date}作出的{ruling}，向本院{appeal}。 |
    {party}{person}因不服{court}{ruling}，{appeal}。 |
    {court}认为，{party}{company}应当向{person}{pay}{money}。 |
    {under}{law}{provision}，{outcome}。 | {under}{law}、{law}{provision}，{outcome}。 |
    本院认为，{person}的行为违反了{law}，应当{pay}{money}。 |
    {party}{company}于本判决生效之日起十日内{pay}{money}。 |
    {date}，{person}在{company}的网店购买了{brand}{product}，支付{money}。 |
    {party}{person}，住{place}，系{company}的{role}。 |
    案发后，{person}的家属已退赔被害人{person}{money}，并取得谅解。 |
    案件受理费{money}，由{party}{person}负担。 | 被告人{person}于{date}在{place}被抓获。 |
    {party}{company}的住所地在{place}，故本案由{court}管辖。 |
    上述事实，有证人{person}的证言及转账记录等证据证实。 | 双方当事人对一审查明的事实均无异议，本院予以确认。

  brand: "{sign}{sign} | {sign}{sign} | {sign}{sign}{sign} | {syllable}{syllable}{ending}"
  sign: >-
    岚|屿|薇|茉|拉|栖|禾|澜|川|沐|棠|芮|珂|岑|澄|朵|漾|橙|鹿|森|简|悠|萌|卓|蔻|莱|缇|纳|斐|朗|
    洛|岸|汀|熙|枫|芙|岱|络|星|柚|恬|璞|诺|霁|茵|谷|蔓|曜|凡|拓
  syllable: vel|mor|ish|ulm|quen|thal|ov|brin|zeph|dru
  ending: ra|iq|lo|va|ne
  product: "{care} | {goods} | {kind}{thing} | {food}"
  care: 洗发水|妆前乳|面膜|沐浴露|防晒霜|洗衣液|护手霜|洗面奶|爽肤水|护发素|精华液|卸妆油
  effect: 控油|保湿|温和|无香|清爽|修护|滋润|舒缓
  food: 绿茶|咖啡豆|坚果|猫粮|燕麦片|蜂蜜|大米|牛肉干
  taste: 有机|原味|低糖|特级|精选
  gear: "{goods} | {kind}{thing} | {kind}<（{quality}）>{thing}"
  goods: 保温杯|数据线|台灯|充电宝|行李箱|双肩包|羽绒服|连衣裙|电饭煲|炒锅|收纳盒|瑜伽垫|加湿器|牛仔裤|枕头|雨伞
  kind: 无线|运动|电动|蓝牙|折叠|智能|露营|车载
  thing: 耳机|牙刷|音箱|键盘|手表|风扇|水壶|鼠标|支架|座椅
  quality: 加厚|便携|静音|防水|降噪|大容量|轻薄|家用|透气|快充|耐磨|黑色|米白色
  volume: "{count}ml | {count}ml | {count}毫升 | {digit}.{digit}L"
  weight: "{count}g | {count}克 | {digit}.{digit}kg"
  length: "{digit}{digit}cm | {digit}.{digit}米 | 1{digit}英寸"
  pack: "{digit}片 | {digit}包 | {digit}支 | {digit}瓶 | {digit}件"
  pitch: >-
    正品|包邮|正品包邮|新款|限定款|学生党|宿舍必备|通勤|男女通用|敏感肌适用|送礼佳品|秋冬季|官方授权|七天无理由|
    居家旅行|办公室|两年质保|儿童可用|热卖
  offer: 【新品】|【现货】|【特价】|【预售】|【买一送一】|全新|热销

  person: "{surname}{given} | {surname}{given}{given} | {surname}{given}{given} | {surname}某 | {surname}某某"
  surname: 闻|柏|邵|祁|岳|温|裴|简|蒲|宁|卫|楚|桑|穆|阮|褚|郁|傅|晏|纪|陈|林|周|许|何|顾
  given: 砚|秋|景|行|舟|临|知|远|清|禾|予|安|望|书|庭|若|川|叙|白|昭|棠|越|衡|宜|南|屹|芷|铭|雁|恒
  town: "{site}{feature}市 | {site}{feature}市 | {site}{feature}县 | {site}{feature}区"
  site: 临|青|望|栖|沅|鹤|澹|砚|漱|苍|霖|渚
  feature: 澜|梧|汀|岚|浦|岫|垣|棠|溆|樾|沚|陂
  place: "{town} | {town}{site}{feature}{spot} | {town}{site}{feature}路{count}号 | {person}{home}"
  spot: 小区|商场|菜市场|网吧|停车场|镇
  home: 家中|家中|的出租屋|经营的店铺
  court: >-
    {place:town}人民法院 | {place:town}人民法院 | {place:town}中级人民法院 | {place:town}<（原{place:town}）>人民法院
  company: "{brand}{trade}{form} | {brand}{trade}{form} | {place:town}{brand}{trade}{form}"
  trade: 家居|电子商务|科技|贸易|食品|化妆品|物流|服饰|电器
  form: 有限公司|有限公司|股份有限公司|有限责任公司
  date: "{year}年{month}月{day}日 | {year}年{month}月{day}日 | {year}年{month}月"
  year: 2018|2019|2020|2021|2022|2023|2024|2025
  month: "{digit} | {digit} | 10 | 11 | 12"
  day: "{digit} | 1{digit} | 2{digit} | 10 | 20"
  hour: 凌晨|上午|下午|晚|中午
  money: >-
    {count}元 | {count}0元 | {count}00元 | 人民币{count}0元 | {digit}.{digit}万元 | {numeral}千元 | {numeral}万元
  count: "{digit}0 | {digit}{digit} | {digit}00 | {digit}{digit}0 | {digit}{digit}{digit}"
  digit: 1|2|3|4|5|6|7|8|9
  numeral: 二|三|四|五|六|七|八|九
  law: "{act}{article} | {act}{article} | {act}<（{year}年{revised}）>{article}"
  act: >-
    《中华人民共和国刑法》|《中华人民共和国民法典》|《中华人民共和国民事诉讼法》|《中华人民共和国商标法》|
    《消费者权益保护法》|《产品质量法》|《刑事诉讼法》
  article: "第{numeral}十{numeral}条 | 第{numeral}百{numeral}十{numeral}条 | 第{numeral}十条第{numeral}款"
  revised: 修正|修订
  party: 原告|被告|上诉人|被上诉人|申请人|第三人
  role: 法定代表人|员工|股东|销售经理
  took: 窃得|盗走|盗窃|骗取|偷走
  pay: 赔偿损失|支付货款|退还|返还借款|支付违约金|赔偿
  dispute: 买卖合同纠纷|民间借贷纠纷|产品责任纠纷|侵害商标权纠纷|劳动争议
  ruling: 民事判决|一审判决|裁定|的民事裁定|的判决
  appeal: 提起上诉|申请再审|提出上诉
  under: 依照|根据|依据|综上，依照
  provision: 之规定|的规定|规定
  outcome: 判决如下|裁定如下|驳回上诉，维持原判|判处罚金{money}|判令{person}{pay}{money}|对{person}从轻处罚
